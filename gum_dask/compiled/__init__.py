"""How kernels are compiled, and their vector instructions. No other package imports Numba or LLVM."""
