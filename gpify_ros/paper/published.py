"""AUROC in percent, from tables 1 to 5 of Kristoffersson Lind, Triebel and Krüger, "GPify", IJCV
2026 (CC BY 4.0). Each row has the columns of each backbone in turn.
"""

BACKBONES = ("resnet34", "efficientnet_b0", "vit_base_patch16_224", "swin_base_patch4_window7_224")
# fmt: off
_SCOD = {
    "MSP":
        ((89.73, 86.53, 79.89), (87.58, 83.82, 75.87),
         (83.27, 80.76, 72.53), (90.90, 86.96, 81.82)),
    "Entropy":
        ((87.98, 85.50, 79.35), (85.04, 83.27, 76.30),
         (83.01, 80.56, 72.53), (90.29, 86.68, 81.72)),
    "L1":
        ((83.67, 83.97, 78.46), (67.61, 66.37, 66.70),
         (81.49, 81.23, 73.30), (80.61, 80.94, 76.96)),
    "Residual":
        ((81.76, 82.37, 77.30), (45.65, 41.92, 42.76),
         (86.03, 85.38, 76.20), (86.95, 86.78, 82.16)),
    "KNN":
        ((25.00, 21.19, 24.89), (62.54, 67.27, 64.90),
         (72.66, 69.35, 63.75), (78.54, 75.38, 71.91)),
    "NF":
        ((80.94, 86.99, 82.65), (82.15, 82.21, 75.83),
         (85.90, 85.43, 76.41), (86.42, 86.05, 81.53)),
    "Energy":
        ((86.88, 86.34, 80.39), (72.76, 74.26, 69.62),
         (80.94, 77.87, 70.36), (88.00, 84.54, 79.92)),
    "ViM":
        ((85.89, 85.71, 79.94), (67.34, 68.91, 65.36),
         (86.58, 85.65, 76.35), (88.26, 87.76, 82.95)),
    "GradNorm":
        ((26.07, 24.88, 28.89), (81.71, 81.77, 75.61),
         (70.91, 67.73, 62.90), (65.44, 64.07, 62.24)),
    "SIRC(MSP, L1)":
        ((90.16, 87.19, 80.43), (87.89, 83.88, 75.72),
         (83.94, 81.55, 73.12), (91.29, 87.63, 82.35)),
    "SIRC(MSP, Residual)":
        ((90.00, 87.12, 80.47), (87.70, 83.82, 75.72),
         (83.87, 81.52, 73.08), (91.26, 87.73, 82.51)),
    "SIRC(MSP, KNN)":
        ((89.61, 86.11, 79.47), (87.48, 84.30, 76.67),
         (83.70, 81.05, 72.70), (91.16, 87.20, 82.02)),
    "SIRC(-H, L1)":
        ((88.95, 86.63, 80.21), (85.46, 83.42, 76.27),
         (83.79, 81.58, 73.26), (90.61, 87.47, 82.34)),
    "SIRC(-H, Residual)":
        ((88.76, 86.58, 80.31), (85.15, 83.27, 76.20),
         (83.79, 81.52, 73.17), (90.65, 87.63, 82.55)),
    "SIRC(-H, KNN)":
        ((87.64, 84.84, 78.72), (85.10, 83.93, 77.22),
         (83.47, 80.88, 72.65), (90.58, 87.00, 81.96)),
    "SIRC(MSP, NF)":
        ((89.92, 87.47, 81.04), (87.83, 83.67, 75.53),
         (84.41, 82.32, 73.76), (91.27, 87.94, 82.72)),
    "GPify paper, train":
        ((86.45, 89.11, 83.90), (84.79, 83.24, 76.25),
         (87.08, 86.35, 78.63), (88.10, 87.10, 82.54)),
    "GPify paper, std=1":
        ((90.37, 94.39, 93.66), (87.71, 83.78, 75.80),
         (86.16, 84.85, 75.90), (88.47, 87.85, 84.63)),
    "GPify paper, optimised":
        ((90.49, 94.54, 93.87), (87.80, 83.80, 75.78),
         (86.16, 84.85, 75.90), (90.52, 88.34, 83.26)),
}
# fmt: on
_ADVERSARIAL = {
    "misclassified": (96.04, 95.79, 89.45, 79.01),
    "softmax over 90%": (97.75, 23.59, 79.64, 80.26),
    "softmax over 95%": (97.81, 13.65, 74.84, 83.61),
    "softmax over 99%": (98.81, 1.89, 80.43, 92.63),
}
SCORES = tuple(_SCOD)


def scod(backbone: str, score: str) -> tuple[float, ...] | None:
    """Right against wrong, right against unknown, and known against unknown."""
    column = _column(backbone)
    return None if column is None or score not in _SCOD else _SCOD[score][column]


def adversarial(backbone: str, snapshot: str) -> float | None:
    column = _column(backbone)
    return None if column is None else _ADVERSARIAL[snapshot][column]


def _column(backbone: str) -> int | None:
    architecture = backbone.partition(".")[0]
    return BACKBONES.index(architecture) if architecture in BACKBONES else None
