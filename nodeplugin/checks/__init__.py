"""The rules of `doctor` and `verify`. Pure: facts in, findings out."""
