"""Has NumPy write the fixtures beside this file: one 2x3x4 array, saved in every way."""

from pathlib import Path

import ml_dtypes
import numpy as np

HERE = Path(__file__).parent
values = np.arange(24).reshape(2, 3, 4) * 5
signed = values - 60

for code in ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"):
    np.save(HERE / f"{code}.npy", (values if code[0] == "u" else signed).astype("<" + code))
for code in ("f2", "f4", "f8", "i4"):
    np.save(HERE / f"{code}_big_endian.npy", signed.astype(">" + code))
for major in (2, 3):
    with (HERE / f"f4_version_{major}.npy").open("wb") as file:
        np.lib.format.write_array(file, signed.astype("<f4"), version=(major, 0))
np.save(HERE / "f4_fortran.npy", np.asfortranarray(signed.astype("<f4")))
np.save(HERE / "f8_big_endian_fortran.npy", np.asfortranarray(signed.astype(">f8")))
np.save(HERE / "bf16.npy", signed.astype(ml_dtypes.bfloat16))
np.save(HERE / "bool.npy", values % 3 == 0)
np.save(HERE / "scalar.npy", np.float32(2.5))
np.save(HERE / "vector.npy", np.float32([1, 2, 3]))
np.save(HERE / "empty.npy", np.zeros((0, 3, 4), "<f4"))

np.save(HERE / "complex.npy", np.zeros(2, "<c8"))
np.save(HERE / "text.npy", np.array(["a"]))
np.save(HERE / "object.npy", np.array([None]))
np.save(HERE / "structured.npy", np.zeros(2, [("a", "<f4")]))
np.save(HERE / "rank_9.npy", np.zeros((1,) * 9, "<f4"))
np.savez(HERE / "archive.npz", x=np.zeros(1, "<f4"))
