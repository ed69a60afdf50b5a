"""The same with cuDNN's kernels, whichever torch would choose."""

import op
from torch.nn.attention import SDPBackend, sdpa_kernel

get_inputs = op.get_inputs


class Model(op.Model):
    def forward(self, query, key, value):
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return super().forward(query, key, value)
