"""Making noisy speech from clean speech: noise, rooms, mixing and augmentation."""
