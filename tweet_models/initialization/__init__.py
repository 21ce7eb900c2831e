"""Initial classifier weights: pretrained backbones, the cross-account prior and parent models."""
