"""Fuzzing of the readers of .pt2, engine and tensor files, under ASan and UBSan."""
