"""Prints the status of `cuInit` and the newest CUDA that the driver runs. It takes no GPU memory."""

import ctypes
import json


def main() -> None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        print(json.dumps({"status": None, "cuda": 0}))
        return
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    print(json.dumps({"status": driver.cuInit(0), "cuda": version.value // 1000}))


if __name__ == "__main__":
    main()
