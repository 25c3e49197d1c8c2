"""The stock TFT's forward and backward pass for the CPU. Each SIMD instruction works on 16 windows at a time.

`vectors` defines the data layout and the SIMD operations, and `products`, `dense`, `norms` and `sequences` are kernels
made of them. `tape` wraps the kernels as layers, `forward` joins those into the TFT, and `function` connects that to
torch.
"""
