import numpy as np

from monitor.detection.inverted_file import build_inverted_file
from monitor.search.ranking import MAX_HAMMING_DISTANCE, scan_postings
from tests.index.synthetic_features import make_random_features, open_test_shards, write_test_shard


def test_scan_postings_matches_brute_force_comparison(tmp_path):
    stored = make_random_features(1, 3000, word_count=40)
    logo = make_random_features(2, 100, word_count=50)
    # Replace 1,000 stored features with logo features in which a quarter of the bits are flipped.
    rng = np.random.default_rng(3)
    flipped_bits = np.bitwise_and.reduce(rng.integers(0, 1 << 64, (2, 1000), np.uint64))
    logo_indices = rng.integers(0, 100, 1000)
    stored.word[:1000] = logo.word[logo_indices]
    stored.signature[:1000] = logo.signature[logo_indices] ^ flipped_bits
    write_test_shard(tmp_path, "a", [stored])
    [shard] = open_test_shards(tmp_path)
    query = build_inverted_file(logo.word, logo.signature, np.arange(100), np.empty(0), np.empty(0))

    words, posting_indices = scan_postings(shard, query, np.empty(3000, np.int64))

    distances = np.bitwise_count(stored.signature[:, None] ^ logo.signature)
    is_same_word = stored.word[:, None] == logo.word
    is_match = ((distances <= MAX_HAMMING_DISTANCE) & is_same_word).any(axis=1)
    assert 300 < is_match.sum() < 900
    assert sorted(zip(words, shard.signatures[posting_indices], strict=True)) == sorted(
        zip(stored.word[is_match], stored.signature[is_match], strict=True)
    )
