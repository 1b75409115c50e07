import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

REPOSITORY_ROOT = Path(__file__).parent.parent


def test_wheel_contains_all_package_files_within_size_limit(tmp_path):
    [wheel] = WheelBuilder(str(REPOSITORY_ROOT)).build(
        directory=str(tmp_path), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        wheel_names = {name for name in archive.namelist() if name.startswith("monitor/")}
    files = [
        path for path in (REPOSITORY_ROOT / "monitor").rglob("*") if "__pycache__" not in path.parts
    ]
    assert wheel_names == {
        path.relative_to(REPOSITORY_ROOT).as_posix() for path in files if path.is_file()
    }
    assert Path(wheel).stat().st_size < 26_000_000
