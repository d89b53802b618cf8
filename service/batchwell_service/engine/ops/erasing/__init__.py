"""Operations that write a value into a box. They come last, and the finish stage applies them."""
