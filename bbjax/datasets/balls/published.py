"""The figures published by Cenzato, Testolin and Zorzi (2019), Tables 1 and 2."""

# 1-step MSE, 1-step centroid distance, 20-step MSE, 20-step centroid distance.
PUBLISHED: dict[str, tuple[float | None, ...]] = {
    "LSTM": (111.09, None, 111.11, None),
    "ConvLSTM": (0.58, 1.84, 95.67, 61.76),
    "seq2seq": (1.34, 7.88, 27.13, 11.73),
    "multi-decoder": (4.55, 6.80, 60.37, 67.88),
}

# The same for the earlier models that Table 1 quotes, which were scored on 30 x 30 frames.
PUBLISHED_AT_30: dict[str, tuple[float | None, ...]] = {
    "RTRBM": (3.88, None, None, None),
    "DTSBN": (2.79, None, None, None),
    "PGN": (0.65, None, None, None),
}
