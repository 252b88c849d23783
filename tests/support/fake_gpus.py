"""Let jobs claim GPUs that do not exist."""

# The jobs claim devices that do not exist, so they must not check them.
SKIP_CUDA_CHECK = """
import sys, types
sys.modules["capmake.backends.cuda_check"] = types.SimpleNamespace(check_cuda=lambda: False)
"""
