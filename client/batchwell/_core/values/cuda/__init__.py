"""The GPU's kernel. It is imported only when a GPU is asked for, since it needs Triton."""
