"""What lowtri buys a whole model: run `python -m lowtri.compare MODEL`."""
