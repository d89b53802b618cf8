"""Operations that move pixels, or change the shape."""
