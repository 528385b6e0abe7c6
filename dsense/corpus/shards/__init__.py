"""Shards: files that each hold many records, as in WebDataset, Hugging Face and lhotse."""
