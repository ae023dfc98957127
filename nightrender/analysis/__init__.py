"""What depends on the whole frame, measured once: noise, white balance, exposure and tone."""
