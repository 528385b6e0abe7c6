"""Signal processing on arrays: STFT, masks, resampling, alignment, pitch and the speech GMM."""
