"""The same in Liger-Kernel, which widens the logits as it reads them."""

import op
from liger_kernel.transformers import LigerCrossEntropyLoss

Model, get_inputs = LigerCrossEntropyLoss, op.get_inputs
