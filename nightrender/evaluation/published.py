"""Table 1 of Kınlı, arXiv 2604.28136: means over the NTIRE 2025 final test. Quoted, never measured here."""

#: PSNR, SSIM, ΔE and LPIPS. The paper gives no ΔE or LPIPS for one entry.
TABLE_1: dict[str, tuple[float, float, float | None, float | None]] = {
    "OzU-VGL": (18.93, 0.677, 11.94, 0.586),
    "colab": (19.15, 0.635, 10.27, 0.476),
    "AITH ITMO": (20.58, 0.718, None, None),
    "POLYU-AISP": (21.23, 0.737, 7.53, 0.463),
    "psykhexx": (21.70, 0.754, 7.48, 0.455),
    "DnF": (23.06, 0.781, 6.41, 0.454),
    "NoTeam": (21.22, 0.699, 8.62, 0.453),
    "PSU": (22.21, 0.758, 7.04, 0.441),
    "NJUST_KMG": (23.82, 0.793, 5.85, 0.433),
    "sorange": (21.16, 0.744, 7.82, 0.429),
    "Mialgo": (23.06, 0.784, 6.52, 0.400),
    "pHVI-ISPNet": (23.63, 0.785, 5.42, 0.388),
}
