"""Group utility maximization: the objective, its kernels, the methods and the bound."""
