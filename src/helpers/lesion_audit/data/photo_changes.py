"""What happens to photos in a clinic, for a photo of any size."""

from PIL import Image


def changed(photo: Image.Image, how: str, key: str) -> Image.Image:
    return photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if how == "mirror" else photo
