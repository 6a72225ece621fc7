"""Captures the demo's data: the first batch norm of a pretrained ResNet-18, on a photograph."""

from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch

MODEL = "resnet18.a1_in1k"
SIDE = 80  # The layer's input and output then fit in 1 MB together.


def main() -> None:
    model = timm.create_model(MODEL, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    image = torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1)[None].contiguous() / 255
    image = torch.nn.functional.interpolate(image, SIDE, mode="bicubic", antialias=True)
    mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))

    layer = model.bn1
    with torch.no_grad():
        x = model.conv1((image.clamp(0, 1) - mean) / std)
        tensors = {
            "x": x,
            "y": layer(x),
            "gamma": layer.weight,
            "beta": layer.bias,
            "mean": layer.running_mean,
            "var": layer.running_var,
            "eps": torch.tensor(layer.eps, dtype=torch.float64),
        }
    for name, tensor in tensors.items():
        np.save(Path(__file__).parent / "data" / f"{name}.npy", tensor.detach().numpy())


if __name__ == "__main__":
    main()
