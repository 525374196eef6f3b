"""What every layer shares: errors, labels, progress and storage. No mathematics."""
