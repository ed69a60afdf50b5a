"""All of ResNet-18, as `optimize` cuts it."""

import torch
import torch.nn.functional as F
from torch import nn


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Parameter(torch.randn(64, 3, 3, 64, dtype=torch.bfloat16) * 0.26)
        self.bn1 = nn.Parameter(torch.empty(64, dtype=torch.bfloat16).uniform_(0.16, 2.7))
        self.bn1_bias = nn.Parameter(torch.randn(64, dtype=torch.bfloat16))
        self.bn1_running_mean = nn.Buffer(torch.randn(64, dtype=torch.bfloat16) * 21 - 12.5)
        self.bn1_running_var = nn.Buffer(torch.empty(64, dtype=torch.bfloat16).uniform_(0, 2000))
        self.conv2 = nn.Parameter(torch.randn(64, 3, 3, 64, dtype=torch.bfloat16) * 0.25)
        self.bn2 = nn.Parameter(torch.randn(64, dtype=torch.bfloat16) * 1.8)
        self.bn2_bias = nn.Parameter(torch.randn(64, dtype=torch.bfloat16) * 2 - 0.775)
        self.bn2_running_mean = nn.Buffer(torch.randn(64, dtype=torch.bfloat16) * 3.5)
        self.bn2_running_var = nn.Buffer(torch.empty(64, dtype=torch.bfloat16).uniform_(1.6, 39))

    def forward(self, x):
        x_2 = F.conv2d(x, self.conv1.permute(0, 3, 1, 2), padding=1)  # [2, 64, 56, 56]
        x_2 = F.batch_norm(
            x_2, self.bn1_running_mean, self.bn1_running_var, self.bn1, self.bn1_bias, eps=1e-05
        )
        x_2 = F.relu(x_2)  # [2, 64, 56, 56]
        x_2 = F.conv2d(x_2, self.conv2.permute(0, 3, 1, 2), padding=1)  # [2, 64, 56, 56]
        x_2 = F.batch_norm(
            x_2, self.bn2_running_mean, self.bn2_running_var, self.bn2, self.bn2_bias, eps=1e-05
        )
        x = x_2 + x  # [2, 64, 56, 56]
        return F.relu(x)  # [2, 64, 56, 56]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Parameter(torch.randn(64, 7, 7, 3, dtype=torch.bfloat16) * 0.24)
        self.bn1 = nn.Parameter(torch.randn(64, dtype=torch.bfloat16) * 0.58 + 1.29)
        self.bn1_bias = nn.Parameter(torch.randn(64, dtype=torch.bfloat16) * 1.8 + 1)
        self.bn1_running_mean = nn.Buffer(torch.randn(64, dtype=torch.bfloat16) * 0.12)
        self.bn1_running_var = nn.Buffer(torch.empty(64, dtype=torch.bfloat16).uniform_(0, 600))
        self.layer2_0_conv1 = nn.Parameter(torch.randn(128, 3, 3, 64, dtype=torch.bfloat16) * 0.26)
        self.layer2_0_bn1 = nn.Parameter(torch.empty(128, dtype=torch.bfloat16).uniform_(0.8, 3))
        self.layer2_0_bn1_bias = nn.Parameter(torch.randn(128, dtype=torch.bfloat16) - 0.591)
        self.layer2_0_bn1_running_mean = nn.Buffer(
            torch.randn(128, dtype=torch.bfloat16) * 12 - 4.64
        )
        self.layer2_0_bn1_running_var = nn.Buffer(
            torch.empty(128, dtype=torch.bfloat16).uniform_(100, 800)
        )
        self.layer2_0_conv2 = nn.Parameter(torch.randn(128, 3, 3, 128, dtype=torch.bfloat16) * 0.25)
        self.layer2_0_bn2 = nn.Parameter(torch.randn(128, dtype=torch.bfloat16) * 1.9)
        self.layer2_0_bn2_bias = nn.Parameter(torch.randn(128, dtype=torch.bfloat16) - 0.75)
        self.layer2_0_bn2_running_mean = nn.Buffer(torch.randn(128, dtype=torch.bfloat16) * 8.4)
        self.layer2_0_bn2_running_var = nn.Buffer(
            torch.empty(128, dtype=torch.bfloat16).uniform_(9, 200)
        )
        self.layer2_0_downsample_0 = nn.Parameter(
            torch.randn(128, 64, 1, 1, dtype=torch.bfloat16) * 0.27
        )
        self.layer2_0_downsample_1 = nn.Parameter(
            torch.empty(128, dtype=torch.bfloat16).uniform_(0.2, 3)
        )
        self.layer2_0_downsample_1_bias = nn.Parameter(
            torch.randn(128, dtype=torch.bfloat16) * 1.4 + 0.527
        )
        self.layer2_0_downsample_1_running_mean = nn.Buffer(
            torch.randn(128, dtype=torch.bfloat16) * 5.3
        )
        self.layer2_0_downsample_1_running_var = nn.Buffer(
            torch.empty(128, dtype=torch.bfloat16).uniform_(4, 40)
        )
        self.layer2_1_conv1 = nn.Parameter(torch.randn(128, 3, 3, 128, dtype=torch.bfloat16) * 0.26)
        self.layer2_1_bn1 = nn.Parameter(torch.empty(128, dtype=torch.bfloat16).uniform_(0.9, 4))
        self.layer2_1_bn1_bias = nn.Parameter(torch.randn(128, dtype=torch.bfloat16) * 1.3 - 1.29)
        self.layer2_1_bn1_running_mean = nn.Buffer(
            torch.randn(128, dtype=torch.bfloat16) * 12 - 13.7
        )
        self.layer2_1_bn1_running_var = nn.Buffer(
            torch.empty(128, dtype=torch.bfloat16).uniform_(80, 1000)
        )
        self.layer2_1_conv2 = nn.Parameter(torch.randn(128, 3, 3, 128, dtype=torch.bfloat16) * 0.25)
        self.layer2_1_bn2 = nn.Parameter(torch.randn(128, dtype=torch.bfloat16) * 2.3)
        self.layer2_1_bn2_bias = nn.Parameter(torch.randn(128, dtype=torch.bfloat16) * 2 - 0.986)
        self.layer2_1_bn2_running_mean = nn.Buffer(torch.randn(128, dtype=torch.bfloat16) * 3.7)
        self.layer2_1_bn2_running_var = nn.Buffer(
            torch.empty(128, dtype=torch.bfloat16).uniform_(6.8, 130)
        )
        self.layer3_0_conv1 = nn.Parameter(torch.randn(256, 3, 3, 128, dtype=torch.bfloat16) * 0.24)
        self.layer3_0_bn1 = nn.Parameter(torch.empty(256, dtype=torch.bfloat16).uniform_(1.3, 6.6))
        self.layer3_0_bn1_bias = nn.Parameter(torch.randn(256, dtype=torch.bfloat16) * 1.2 - 1.32)
        self.layer3_0_bn1_running_mean = nn.Buffer(
            torch.randn(256, dtype=torch.bfloat16) * 13 - 11.7
        )
        self.layer3_0_bn1_running_var = nn.Buffer(
            torch.empty(256, dtype=torch.bfloat16).uniform_(170, 1800)
        )
        self.layer3_0_conv2 = nn.Parameter(torch.randn(256, 3, 3, 256, dtype=torch.bfloat16) * 0.23)
        self.layer3_0_bn2 = nn.Parameter(torch.randn(256, dtype=torch.bfloat16) * 2.1)
        self.layer3_0_bn2_bias = nn.Parameter(torch.randn(256, dtype=torch.bfloat16) * 1.4 - 1.15)
        self.layer3_0_bn2_running_mean = nn.Buffer(torch.randn(256, dtype=torch.bfloat16) * 12)
        self.layer3_0_bn2_running_var = nn.Buffer(
            torch.empty(256, dtype=torch.bfloat16).uniform_(53, 380)
        )
        self.layer3_0_downsample_0 = nn.Parameter(
            torch.randn(256, 128, 1, 1, dtype=torch.bfloat16) * 0.25
        )
        self.layer3_0_downsample_1 = nn.Parameter(
            torch.empty(256, dtype=torch.bfloat16).uniform_(0.4, 3)
        )
        self.layer3_0_downsample_1_bias = nn.Parameter(torch.randn(256, dtype=torch.bfloat16))
        self.layer3_0_downsample_1_running_mean = nn.Buffer(
            torch.randn(256, dtype=torch.bfloat16) * 3.6
        )
        self.layer3_0_downsample_1_running_var = nn.Buffer(
            torch.empty(256, dtype=torch.bfloat16).uniform_(15, 140)
        )
        self.layer3_1_conv1 = nn.Parameter(torch.randn(256, 3, 3, 256, dtype=torch.bfloat16) * 0.23)
        self.layer3_1_bn1 = nn.Parameter(torch.empty(256, dtype=torch.bfloat16).uniform_(0.8, 3))
        self.layer3_1_bn1_bias = nn.Parameter(torch.randn(256, dtype=torch.bfloat16) * 1.5 - 1.73)
        self.layer3_1_bn1_running_mean = nn.Buffer(torch.randn(256, dtype=torch.bfloat16) * 15 - 19)
        self.layer3_1_bn1_running_var = nn.Buffer(
            torch.empty(256, dtype=torch.bfloat16).uniform_(160, 2900)
        )
        self.layer3_1_conv2 = nn.Parameter(torch.randn(256, 3, 3, 256, dtype=torch.bfloat16) * 0.23)
        self.layer3_1_bn2 = nn.Parameter(torch.randn(256, dtype=torch.bfloat16) * 2.4)
        self.layer3_1_bn2_bias = nn.Parameter(torch.randn(256, dtype=torch.bfloat16) * 1.6 - 1.18)
        self.layer3_1_bn2_running_mean = nn.Buffer(torch.randn(256, dtype=torch.bfloat16) * 5.3)
        self.layer3_1_bn2_running_var = nn.Buffer(
            torch.empty(256, dtype=torch.bfloat16).uniform_(20, 70)
        )
        self.layer4_0_conv1 = nn.Parameter(torch.randn(512, 3, 3, 256, dtype=torch.bfloat16) * 0.22)
        self.layer4_0_bn1 = nn.Parameter(torch.empty(512, dtype=torch.bfloat16).uniform_(0.7, 4))
        self.layer4_0_bn1_bias = nn.Parameter(torch.randn(512, dtype=torch.bfloat16) * 1.2 - 2.14)
        self.layer4_0_bn1_running_mean = nn.Buffer(
            torch.randn(512, dtype=torch.bfloat16) * 18 - 40.2
        )
        self.layer4_0_bn1_running_var = nn.Buffer(
            torch.empty(512, dtype=torch.bfloat16).uniform_(400, 5000)
        )
        self.layer4_0_conv2 = nn.Parameter(torch.randn(512, 3, 3, 512, dtype=torch.bfloat16) * 0.18)
        self.layer4_0_bn2 = nn.Parameter(torch.randn(512, dtype=torch.bfloat16) * 1.7)
        self.layer4_0_bn2_bias = nn.Parameter(torch.randn(512, dtype=torch.bfloat16) * 0.7 - 1.32)
        self.layer4_0_bn2_running_mean = nn.Buffer(torch.randn(512, dtype=torch.bfloat16) * 5.9)
        self.layer4_0_bn2_running_var = nn.Buffer(
            torch.empty(512, dtype=torch.bfloat16).uniform_(16, 160)
        )
        self.layer4_0_downsample_0 = nn.Parameter(
            torch.randn(512, 256, 1, 1, dtype=torch.bfloat16) * 0.24
        )
        self.layer4_0_downsample_1 = nn.Parameter(
            torch.empty(512, dtype=torch.bfloat16).uniform_(0.4, 3)
        )
        self.layer4_0_downsample_1_bias = nn.Parameter(
            torch.randn(512, dtype=torch.bfloat16) - 0.963
        )
        self.layer4_0_downsample_1_running_mean = nn.Buffer(
            torch.randn(512, dtype=torch.bfloat16) * 3.6 - 3.98
        )
        self.layer4_0_downsample_1_running_var = nn.Buffer(
            torch.empty(512, dtype=torch.bfloat16).uniform_(23, 120)
        )
        self.layer4_1_conv1 = nn.Parameter(torch.randn(512, 3, 3, 512, dtype=torch.bfloat16) * 0.18)
        self.layer4_1_bn1 = nn.Parameter(torch.empty(512, dtype=torch.bfloat16).uniform_(0.3, 4))
        self.layer4_1_bn1_bias = nn.Parameter(torch.randn(512, dtype=torch.bfloat16) * 1.8 - 2.48)
        self.layer4_1_bn1_running_mean = nn.Buffer(
            torch.randn(512, dtype=torch.bfloat16) * 8 - 19.9
        )
        self.layer4_1_bn1_running_var = nn.Buffer(
            torch.empty(512, dtype=torch.bfloat16).uniform_(150, 1500)
        )
        self.layer4_1_conv2 = nn.Parameter(torch.randn(512, 3, 3, 512, dtype=torch.bfloat16) * 0.19)
        self.layer4_1_bn2 = nn.Parameter(torch.randn(512, dtype=torch.bfloat16) * 1.9)
        self.layer4_1_bn2_bias = nn.Parameter(torch.randn(512, dtype=torch.bfloat16) - 1.89)
        self.layer4_1_bn2_running_mean = nn.Buffer(torch.randn(512, dtype=torch.bfloat16) * 3.3)
        self.layer4_1_bn2_running_var = nn.Buffer(
            torch.empty(512, dtype=torch.bfloat16).uniform_(7, 30)
        )
        self.fc = nn.Parameter(torch.randn(1000, 512, dtype=torch.bfloat16) * 0.27)
        self.fc_bias = nn.Parameter(torch.randn(1000, dtype=torch.bfloat16) * 0.33 - 3.51)
        self.layers = nn.ModuleList(Layer() for _ in range(2))

    def forward(self, x):
        x_2 = F.conv2d(x.permute(0, 3, 1, 2), self.conv1.permute(0, 3, 1, 2), stride=2, padding=3)
        x_2 = F.batch_norm(
            x_2, self.bn1_running_mean, self.bn1_running_var, self.bn1, self.bn1_bias, eps=1e-05
        )
        x_2 = F.relu(x_2)  # [2, 64, 112, 112]
        x_2 = F.max_pool2d(x_2, kernel_size=[3, 3], stride=[2, 2], padding=[1, 1])
        x_3 = x_2
        for _i, layer in enumerate(self.layers):
            x_3 = layer(x_3)
        x_4 = F.conv2d(x_3, self.layer2_0_conv1.permute(0, 3, 1, 2), stride=2, padding=1)
        x_5 = F.batch_norm(
            x_4,
            self.layer2_0_bn1_running_mean,
            self.layer2_0_bn1_running_var,
            self.layer2_0_bn1,
            self.layer2_0_bn1_bias,
            eps=1e-05,
        )
        x_6 = F.relu(x_5)  # [2, 128, 28, 28]
        x_7 = F.conv2d(x_6, self.layer2_0_conv2.permute(0, 3, 1, 2), padding=1)  # [2, 128, 28, 28]
        x_8 = F.batch_norm(
            x_7,
            self.layer2_0_bn2_running_mean,
            self.layer2_0_bn2_running_var,
            self.layer2_0_bn2,
            self.layer2_0_bn2_bias,
            eps=1e-05,
        )
        x_9 = F.conv2d(x_3, self.layer2_0_downsample_0, stride=2)  # [2, 128, 28, 28]
        shortcut = F.batch_norm(
            x_9,
            self.layer2_0_downsample_1_running_mean,
            self.layer2_0_downsample_1_running_var,
            self.layer2_0_downsample_1,
            self.layer2_0_downsample_1_bias,
            eps=1e-05,
        )
        add = x_8 + shortcut  # [2, 128, 28, 28]
        relu = F.relu(add)  # [2, 128, 28, 28]
        conv1 = F.conv2d(relu, self.layer2_1_conv1.permute(0, 3, 1, 2), padding=1)
        bn1 = F.batch_norm(
            conv1,
            self.layer2_1_bn1_running_mean,
            self.layer2_1_bn1_running_var,
            self.layer2_1_bn1,
            self.layer2_1_bn1_bias,
            eps=1e-05,
        )
        relu_2 = F.relu(bn1)  # [2, 128, 28, 28]
        conv2 = F.conv2d(relu_2, self.layer2_1_conv2.permute(0, 3, 1, 2), padding=1)
        bn2 = F.batch_norm(
            conv2,
            self.layer2_1_bn2_running_mean,
            self.layer2_1_bn2_running_var,
            self.layer2_1_bn2,
            self.layer2_1_bn2_bias,
            eps=1e-05,
        )
        x_10 = bn2 + relu  # [2, 128, 28, 28]
        x_11 = F.relu(x_10)  # [2, 128, 28, 28]
        x_12 = F.conv2d(x_11, self.layer3_0_conv1.permute(0, 3, 1, 2), stride=2, padding=1)
        x_13 = F.batch_norm(
            x_12,
            self.layer3_0_bn1_running_mean,
            self.layer3_0_bn1_running_var,
            self.layer3_0_bn1,
            self.layer3_0_bn1_bias,
            eps=1e-05,
        )
        x_14 = F.relu(x_13)  # [2, 256, 14, 14]
        x_15 = F.conv2d(x_14, self.layer3_0_conv2.permute(0, 3, 1, 2), padding=1)
        x_16 = F.batch_norm(
            x_15,
            self.layer3_0_bn2_running_mean,
            self.layer3_0_bn2_running_var,
            self.layer3_0_bn2,
            self.layer3_0_bn2_bias,
            eps=1e-05,
        )
        x_17 = F.conv2d(x_11, self.layer3_0_downsample_0, stride=2)  # [2, 256, 14, 14]
        shortcut_2 = F.batch_norm(
            x_17,
            self.layer3_0_downsample_1_running_mean,
            self.layer3_0_downsample_1_running_var,
            self.layer3_0_downsample_1,
            self.layer3_0_downsample_1_bias,
            eps=1e-05,
        )
        add_2 = x_16 + shortcut_2  # [2, 256, 14, 14]
        relu_3 = F.relu(add_2)  # [2, 256, 14, 14]
        conv1_2 = F.conv2d(relu_3, self.layer3_1_conv1.permute(0, 3, 1, 2), padding=1)
        bn1_2 = F.batch_norm(
            conv1_2,
            self.layer3_1_bn1_running_mean,
            self.layer3_1_bn1_running_var,
            self.layer3_1_bn1,
            self.layer3_1_bn1_bias,
            eps=1e-05,
        )
        relu_4 = F.relu(bn1_2)  # [2, 256, 14, 14]
        conv2_2 = F.conv2d(relu_4, self.layer3_1_conv2.permute(0, 3, 1, 2), padding=1)
        bn2_2 = F.batch_norm(
            conv2_2,
            self.layer3_1_bn2_running_mean,
            self.layer3_1_bn2_running_var,
            self.layer3_1_bn2,
            self.layer3_1_bn2_bias,
            eps=1e-05,
        )
        x_18 = bn2_2 + relu_3  # [2, 256, 14, 14]
        x_19 = F.relu(x_18)  # [2, 256, 14, 14]
        x_20 = F.conv2d(x_19, self.layer4_0_conv1.permute(0, 3, 1, 2), stride=2, padding=1)
        x_21 = F.batch_norm(
            x_20,
            self.layer4_0_bn1_running_mean,
            self.layer4_0_bn1_running_var,
            self.layer4_0_bn1,
            self.layer4_0_bn1_bias,
            eps=1e-05,
        )
        x_22 = F.relu(x_21)  # [2, 512, 7, 7]
        x_23 = F.conv2d(x_22, self.layer4_0_conv2.permute(0, 3, 1, 2), padding=1)  # [2, 512, 7, 7]
        x_24 = F.batch_norm(
            x_23,
            self.layer4_0_bn2_running_mean,
            self.layer4_0_bn2_running_var,
            self.layer4_0_bn2,
            self.layer4_0_bn2_bias,
            eps=1e-05,
        )
        x_25 = F.conv2d(x_19, self.layer4_0_downsample_0, stride=2)  # [2, 512, 7, 7]
        shortcut_3 = F.batch_norm(
            x_25,
            self.layer4_0_downsample_1_running_mean,
            self.layer4_0_downsample_1_running_var,
            self.layer4_0_downsample_1,
            self.layer4_0_downsample_1_bias,
            eps=1e-05,
        )
        add_3 = x_24 + shortcut_3  # [2, 512, 7, 7]
        relu_5 = F.relu(add_3)  # [2, 512, 7, 7]
        x_26 = F.conv2d(relu_5, self.layer4_1_conv1.permute(0, 3, 1, 2), padding=1)
        x_27 = F.batch_norm(
            x_26,
            self.layer4_1_bn1_running_mean,
            self.layer4_1_bn1_running_var,
            self.layer4_1_bn1,
            self.layer4_1_bn1_bias,
            eps=1e-05,
        )
        x_28 = F.relu(x_27)  # [2, 512, 7, 7]
        x_29 = F.conv2d(x_28, self.layer4_1_conv2.permute(0, 3, 1, 2), padding=1)  # [2, 512, 7, 7]
        x_30 = F.batch_norm(
            x_29,
            self.layer4_1_bn2_running_mean,
            self.layer4_1_bn2_running_var,
            self.layer4_1_bn2,
            self.layer4_1_bn2_bias,
            eps=1e-05,
        )
        x_31 = x_30 + relu_5  # [2, 512, 7, 7]
        x_32 = F.relu(x_31)  # [2, 512, 7, 7]
        x_33 = x_32.mean([-1, -2], keepdim=True)  # [2, 512, 1, 1]
        return F.linear(x_33.reshape(2, 512), self.fc, self.fc_bias)  # [2, 1000]


def get_inputs():
    x = torch.randn(2, 224, 224, 3, dtype=torch.bfloat16)
    return [x]
