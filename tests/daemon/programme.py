"""The short synthetic clip that the test streams play in a loop."""

from monitor.demo.clip import Board, Clip

PROGRAMME_DURATION_S = 6
PROGRAMME = Clip(
    [
        Board("vorqa", 1.0, 4.0, centre=(0.32, 0.28), width=0.5, velocity=(0.02, 0)),
        Board("brizmo", 2.0, 5.4, centre=(0.66, 0.74), width=0.5),
    ],
    duration_s=PROGRAMME_DURATION_S,
    size=(320, 180),
)
