"""From linear camera RGB to the output image: geometry, tone parameters and the render pipeline."""
