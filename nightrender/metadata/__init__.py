"""EXIF, ICC profiles and the provenance record that each output image carries."""
