"""Audio files, the corpora that list them, and the blocks that they are cut into."""
