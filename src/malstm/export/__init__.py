"""Export to other runtimes. They have their own LSTM, so only the weights are converted."""
