"""Compile kernels ahead of time, and load their machine code without importing Numba.

Each module that has entry points becomes one object file, with a function per signature that Python can call.
``compiler``, ``wrapper`` and ``numba_internals`` produce it, and are imported only in a compiler process.
"""
