import numpy as np
import pytest
from PIL import Image

from segtui.data.images import list_images
from segtui.data.labels.mask_files import MaskFile
from segtui.data.masks import PALETTE, VOID, read_mask, write_id_png
from segtui.data.masks.reading import from_pixels
from segtui.errors import InputError
from segtui.metrics.overlap import mask_iou

Y, X = np.mgrid[:120, :160]
IDS = ((np.hypot(Y - 40, X - 40) < 25) * 1 + (np.hypot(Y - 75, X - 115) < 30) * 2).astype(np.uint8)
ANY = (IDS > 0).astype(np.uint8)
COLOURS = np.array([(0, 0, 0), (20, 200, 90), (250, 30, 160)], np.uint8)


def palette(indices, colours):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.asarray(colours, np.uint8).tobytes())
    return picture


@pytest.fixture
def saved(tmp_path):
    def read_back(picture, name="mask.png", void=True, **options):
        (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(tmp_path / name, **options)
        return read_mask(tmp_path / name, void=void)

    return read_back


KINDS = {
    "1-bit": (ANY > 0, ANY),
    "0/1": (ANY, ANY),
    "0/255": (ANY * 255, ANY),
    "0/65535": (ANY.astype(np.uint16) * 65535, ANY),
    "grey ids": (IDS, IDS),
    "16-bit ids": (IDS.astype(np.uint16) * 255, IDS.astype(int) * 255),
    "palette": (palette(IDS, PALETTE), IDS),
    "palette with white first": (palette(1 - ANY, [(255, 255, 255), (0, 0, 0)]), ANY),
    "grey palette 0/255": (Image.fromarray(ANY * 255).convert("P"), ANY),
    "white RGB": (np.dstack([ANY * 255] * 3), ANY),
    "RGB": (COLOURS[IDS], IDS),
    "RGB in VOC colours": (PALETTE[IDS * 7], IDS * 7),
    "RGBA over a clear white": (np.dstack([np.where(ANY[..., None], COLOURS[IDS], 255), ANY * 255]), IDS),
    "black on a clear layer": (np.dstack([0 * ANY] * 3 + [ANY * 255]), ANY),
    "colours on white": (np.where(ANY[..., None], 255 - COLOURS[IDS], 255).astype(np.uint8), IDS),
    "empty": (0 * ANY, 0 * ANY),
    "full": (0 * ANY + 255, 0 * ANY + 1),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_mask_gives_its_ids(saved, kind):
    picture, expected = KINDS[kind]
    ids = saved(picture)
    assert ids.dtype == np.int32
    assert np.array_equal(ids, expected)


def test_float_masks_hold_ids_or_probabilities(saved):
    assert np.array_equal(saved(IDS.astype(np.float32), "a.tif"), IDS)
    assert np.array_equal(saved(ANY.astype(np.float32) * 0.8 + 0.1, "a.tif"), ANY)
    with pytest.raises(InputError, match="fractions"):
        saved(IDS.astype(np.float32) * 1.3, "a.tif")


def test_255_is_void_beside_other_ids_or_in_cream(saved):
    bordered, expected = np.where(Y < 3, 255, IDS), np.where(Y < 3, VOID, IDS.astype(int))
    for picture in (bordered, palette(bordered, PALETTE), PALETTE[bordered]):
        assert np.array_equal(saved(picture), expected)
        assert np.array_equal(saved(picture, void=False), bordered)
    assert np.array_equal(saved(palette(ANY * 255, PALETTE)), -ANY.astype(int))


@pytest.mark.parametrize("quality", [30, 75, 95])
@pytest.mark.parametrize(
    ("picture", "expected"),
    [(ANY * 255, ANY), (IDS * 127, IDS), (COLOURS[IDS], IDS), (PALETTE[IDS][..., ::-1].copy(), IDS)],
    ids=["binary", "grey levels", "colours", "dark colours"],
)
def test_a_jpeg_mask_keeps_its_objects_without_specks(saved, picture, expected, quality):
    ids = saved(picture, "mask.jpg", quality=quality)
    assert np.array_equal(np.unique(ids), np.unique(expected))
    for number in np.unique(expected)[1:]:
        assert mask_iou(ids == number, expected == number) > 0.95
        found, true = np.argwhere(ids == number), np.argwhere(expected == number)
        assert np.abs([found.min(0) - true.min(0), found.max(0) - true.max(0)]).max() <= 2


def test_a_jpeg_mask_saved_again_as_png_is_still_one_object(saved, tmp_path):
    saved(ANY * 255, "mask.jpg")
    assert mask_iou(ids := saved(Image.open(tmp_path / "mask.jpg")), ANY) > 0.99
    assert ids.max() == 1


@pytest.mark.parametrize("size", [(100, 70), (500, 400)])
@pytest.mark.parametrize(("picture", "objects"), [(ANY * 255, 1), (COLOURS[IDS], 2)], ids=["binary", "colours"])
def test_smooth_resizing_adds_no_objects(saved, picture, objects, size):
    ids = saved(Image.fromarray(picture).resize(size, Image.Resampling.BILINEAR))
    assert np.unique(ids).tolist() == list(range(objects + 1))


@pytest.mark.parametrize("shape", [ANY, (abs(Y - 60) < 30) & (abs(X - 80) < 40)], ids=["discs", "box"])
def test_a_halved_binary_mask_is_one_object_and_not_void_in_three_outlines(saved, shape):
    halved = Image.fromarray(shape.astype(np.uint8) * 255).reduce(2)
    ids = saved(halved)
    assert np.unique(ids).tolist() == [0, 1]
    assert ids[np.asarray(halved) == 255].all()


@pytest.mark.parametrize("name", ["mask.gif", "mask.png"])
@pytest.mark.parametrize("ids", [IDS, np.select([X < 31, X < 81, X < 141], [0, 1, 2])], ids=["discs", "bands"])
@pytest.mark.parametrize("colours", [COLOURS, PALETTE, np.uint8([0, 100, 200])], ids=["colours", "VOC", "greys"])
def test_a_halved_coloured_mask_gains_no_outlines_as_objects(tmp_path, colours, ids, name):
    Image.fromarray(colours[ids]).reduce(2).save(tmp_path / name)
    found = read_mask(tmp_path / name)
    assert MaskFile(tmp_path / name).coded().recovered
    assert np.unique(found).tolist() == [0, 1, 2]
    assert mask_iou(found, ids[::2, ::2]) > 0.9


def test_a_true_sliver_between_a_lower_and_a_higher_id_stays_an_object(saved):
    ids = (IDS * 100).astype(np.uint8)
    ids[38:43, 15] = 50
    assert np.array_equal(saved(ids), ids)


def test_cream_is_void_in_a_jpeg_too(saved):
    ids = saved(PALETTE[np.where(Y < 10, 255, IDS)], "mask.jpg", quality=95)
    assert np.unique(ids).tolist() == [VOID, 0, 1, 2]


@pytest.mark.parametrize(("name", "white"), [("mask.png", 255), ("mask.png", 250), ("mask.jpg", 255), ("m.gif", 255)])
def test_on_a_white_background_black_is_an_object(tmp_path, name, white):
    Image.fromarray(np.uint8([(white,) * 3, (0, 0, 0), (250, 30, 160)])[IDS]).save(tmp_path / name)
    ids = MaskFile(tmp_path / name, on_white=True).object_map()
    assert np.unique(ids).tolist() == [0, 1, 2]
    assert mask_iou(ids, ANY) > 0.98


def test_a_mask_without_white_has_no_white_background(tmp_path):
    Image.fromarray(ANY).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match="has no white"):
        MaskFile(tmp_path / "mask.png", on_white=True).coded()


@pytest.mark.parametrize("name", ["mask.gif", "mask.png"])
def test_a_blurred_mask_with_a_palette_is_one_object(saved, name):
    blurred = Image.fromarray(ANY * 255).resize((500, 400), Image.Resampling.BILINEAR)
    assert np.unique(saved(blurred.convert("P"), name)).tolist() == [0, 1]


@pytest.mark.parametrize("white", [np.uint16(65535), np.int32(255)])
def test_a_blurred_mask_of_more_than_8_bits_is_one_object(saved, white):
    blurred = np.asarray(Image.fromarray(ANY * 255).resize((500, 400), Image.Resampling.BILINEAR))
    assert np.unique(saved(blurred * (white // 255), "mask.tif")).tolist() == [0, 1]


def test_a_little_noise_does_not_turn_a_white_object_into_void(saved):
    noisy = ANY * 255
    noisy[0, 0], noisy[40, 40] = 1, 254
    assert np.array_equal(saved(noisy), ANY)


def test_true_greys_and_hairlines_beside_255_stay_objects(saved):
    hairlines = np.select([Y == 10, Y == 20, Y < 30], [1, 2, 255]).astype(np.uint8)
    for ids in (np.where(Y < 3, 255, IDS * 85), hairlines):
        assert np.array_equal(saved(ids, void=False), ids)


def test_real_thin_cracks_stay_one_object_when_halved(saved, test_data):
    for path in list_images(test_data / "cracks" / "val" / "masks"):
        assert np.unique(saved(Image.open(path).convert("L").reduce(2))).tolist() == [0, 1]


def test_real_thin_cracks_survive_jpeg(saved, test_data):
    for path in list_images(test_data / "cracks" / "val" / "masks"):
        ids = saved(Image.open(path), "mask.jpg")
        assert ids.max() == 1
        assert mask_iou(ids, read_mask(path)) > 0.97


@pytest.mark.parametrize("cell", [(6, 8), (3, 3), (120, 3)])
def test_many_small_true_objects_are_not_taken_for_blur(saved, cell):
    ids = ((Y // cell[0] * 53 + X // cell[1]) % 200).astype(np.uint8)
    assert np.array_equal(saved(ids), ids)


def test_what_cannot_be_a_mask_is_refused(saved):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    refused = {"photo.png": noise, "photo.jpg": noise, "small-ids.jpg": IDS, "gradient.png": X.astype(np.uint8)}
    for name, picture in refused.items():
        with pytest.raises(InputError, match=f"{name} has .*no distinct flat colours"):
            saved(picture, name)


@pytest.mark.parametrize("scale", [1, 127, 255, 30_000])
def test_written_ids_read_back(tmp_path, scale):
    ids = np.where(Y < 3, VOID, IDS.astype(np.int32) * scale)
    write_id_png(tmp_path / "ids.png", ids)
    assert np.array_equal(read_mask(tmp_path / "ids.png"), ids)


def test_the_palette_is_that_of_voc():
    assert PALETTE[[1, 2, 15, 255]].tolist() == [[128, 0, 0], [0, 128, 0], [192, 128, 128], [224, 224, 192]]


def test_iou():
    assert mask_iou(np.array([1, 1, 0, 0]), np.array([0, 1, 1, VOID])) == pytest.approx(1 / 3)
    assert mask_iou(np.zeros(3), np.zeros(3)) == 1


def test_a_label_image_may_number_more_objects_than_16_bits_hold(tmp_path):
    numbers = np.kron(np.arange(66_000, dtype=np.int32).reshape(264, 250), np.ones((6, 6), np.int32))
    coded = from_pixels(numbers[..., None], tmp_path)
    assert np.array_equal(coded.codes, numbers) and set(coded.counts.values()) == {36}
    with pytest.raises(InputError, match="different values"):
        from_pixels(numbers[::6, ::6, None], tmp_path)
