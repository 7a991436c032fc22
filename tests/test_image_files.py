import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from lesion_audit.data.photos import decode

RAMP = np.add.outer(np.arange(110), np.arange(140)).astype(np.uint8)
GREY = Image.fromarray(RAMP)
COLOUR = np.dstack([RAMP, RAMP[::-1], RAMP // 2])
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def shrunk(image):
    return np.asarray(image.convert("RGB").resize((224, 224)), int)


def deep(values, dtype):
    return lambda path: Image.fromarray(values.astype(dtype)).save(path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("palette.gif", lambda path: GREY.convert("P").save(path)),
        ("alpha.PNG", lambda path: GREY.convert("RGBA").save(path)),
        ("cmyk.jpg", lambda path: GREY.convert("CMYK").save(path, quality=95)),
        ("web.webp", lambda path: GREY.save(path, quality=95)),
        ("phone.HEIC", lambda path: GREY.convert("RGB").save(path, quality=95)),
        ("16.tiff", deep(RAMP * 257.0, np.uint16)),
        ("16.png", deep(RAMP * 257.0, np.uint16)),
        ("12.png", deep(RAMP * 16.0, np.uint16)),
        ("10.tiff", deep(RAMP * 4.0, np.uint16)),
        ("8-in-32.tiff", deep(RAMP, np.int32)),
        ("unit.tiff", deep(RAMP / 255, np.float32)),
        ("float.tiff", deep(RAMP, np.float32)),
    ],
)
def test_every_kind_of_file_decodes_to_the_same_picture(tmp_path, name, save):
    save(tmp_path / name)
    assert abs(decode(tmp_path / name)[0] - shrunk(GREY)).mean() < 1.5


def colour_png(values):
    def chunk(content):
        return struct.pack(f">I{len(content)}sI", len(content) - 4, content, zlib.crc32(content))

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))


def colour_tiff(values, compressed=False):
    data = values.astype("<u2").tobytes()
    data, (height, width, _) = zlib.compress(data) if compressed else data, values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2}
    tags |= {273: 122, 277: 3, 278: height, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data


@pytest.mark.parametrize("write", [colour_png, colour_tiff, lambda v: colour_tiff(v, True)])
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_colour_keeps_all_eight_of_its_top_bits(tmp_path, write, bits):
    (tmp_path / "a").write_bytes(write(COLOUR.astype(int) << (bits - 8) | 5))
    assert (decode(tmp_path / "a")[0] == shrunk(Image.fromarray(COLOUR))).all()


@pytest.mark.parametrize("values", [RAMP - 128.0, RAMP * 1e6, RAMP * np.nan])
def test_values_that_are_no_light_are_refused(tmp_path, values):
    deep(values, np.float32)(tmp_path / "a.tiff")
    with pytest.raises(ValueError, match="no range of light"):
        decode(tmp_path / "a.tiff")


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_upright(tmp_path, name, orientation):
    image = Image.fromarray(COLOUR)
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / name, exif=image.getexif())
    assert (decode(tmp_path / name)[0] == shrunk(ImageOps.exif_transpose(image))).all()


def test_odd_exif_costs_neither_the_photo_nor_its_orientation(tmp_path):
    # A resolution given as text, which Pillow reads but cannot write back.
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    GREY.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif, quality=95)
    GREY.save(tmp_path / "b.png", exif=b"Exif\0\0not even TIFF")
    for name in ("a.jpg", "b.png"):
        assert abs(decode(tmp_path / name)[0] - shrunk(GREY)).mean() < 1.5


def test_a_colour_profile_is_applied_and_an_srgb_or_broken_one_changes_nothing(tmp_path):
    red_for_blue = (
        SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    )
    for profile, expected in [(SRGB, COLOUR), (b"junk", COLOUR), (red_for_blue, COLOUR[..., ::-1])]:
        Image.fromarray(COLOUR).save(tmp_path / "a.png", icc_profile=profile)
        error = abs(decode(tmp_path / "a.png")[0] - shrunk(Image.fromarray(expected)))
        assert error.max() <= (1 if profile is red_for_blue else 0)


def test_what_is_transparent_becomes_black(tmp_path):
    image = Image.new("RGBA", (40, 40), (200, 100, 50, 0))
    image.paste((200, 100, 50, 255), (0, 0, 20, 40))
    image.save(tmp_path / "a.png")
    assert decode(tmp_path / "a.png")[0][0, [0, -1]].tolist() == [[200, 100, 50], [0, 0, 0]]
