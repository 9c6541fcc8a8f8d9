"""Seconds for the report and PLY beside their run, and for the splat export beside COLMAP's undistorter.

python benchmarks/outputs.py PHOTOS
"""

import sys
import tempfile
import time
from pathlib import Path

import pycolmap

import resect

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        photos, out = Path(sys.argv[1]), Path(scratch)
        model = resect.reconstruct(photos, out / "model")
        print(f"run: {model.report['seconds']['total']:.3f} s")
        from resect.io.ply import write_ply
        from resect.report.run_report import write_report_page
        from resect.workflows.export import export

        files = {name: photos / name for name in model.names}
        jobs = {
            "report": lambda: write_report_page(model.report, [model, *model.others], files, out),
            "PLY": lambda: write_ply(model.points.astype("float32"), model.colors, out / "points.ply"),
            "splat, with any compiling": lambda: export(out / "model", out / "first", "splat"),
            "splat": lambda: export(out / "model", out / "splat", "splat"),
            "COLMAP": lambda: pycolmap.undistort_images(
                out / "colmap", out / "model/sparse/0", photos, jpeg_quality=95
            ),
        }
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            print(f"{name}: {time.perf_counter() - start:.3f} s")
