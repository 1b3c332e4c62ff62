"""What happens between lowering and code generation: fusion, layout, buffers, sharing, tiling and writing in place."""
