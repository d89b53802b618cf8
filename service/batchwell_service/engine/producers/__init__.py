"""A producer fills the tensors of one column. `choice` picks it by the column's kind."""
