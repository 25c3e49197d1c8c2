"""The stock TFT's function and gradients on the CPU, computed for 16 windows at a time in each SIMD instruction."""
