"""Default inpainting of images and video beside peers and published results, on the same masks.

    python inpainting.py --data DATA [SECTION ...]

DATA holds ccsc_inpaint, set11, images, sparse_colour, video_news and video_basketball, as .npz
files. PSNR is over the whole sample unless stated. The defaults were tuned on the images marked
with a star; the others are held out.
"""

import string
from functools import partial
from itertools import product

import cv2
import numpy as np
import sporco_peer
from colour_demosaicing import demosaicing_CFA_Bayer_Menon2007
from common import call_in_new_process, main, measure_time_and_memory, report_metric, time_call
from image_data import compute_psnr, crop_center, load_kodak, load_photos, load_set11, report_scores
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter
from skimage import data
from skimage.restoration import inpaint_biharmonic
from skimage.transform import resize
from sporco.admm.tvl2 import TVL2Denoise
from sporco.util import convdicts
from tensorly import cp_to_tensor, tucker_to_tensor
from tensorly.datasets import load_indian_pines
from tensorly.decomposition import parafac, tucker

from sktcsc import TensorCSCInpainter, mask_missing
from sktcsc.tensor import high_order_convolution


def make_random_mask(fraction, shape, rng):
    return rng.random(shape) < fraction


def make_text_mask(shape, rng):
    canvas = Image.new("L", shape[::-1])
    for top in range(0, shape[0], 28):
        line = "".join(rng.choice(list(string.ascii_letters + "     "), shape[1] // 6))
        ImageDraw.Draw(canvas).text((2, top), line, 255, ImageFont.load_default(22))
    return np.array(canvas) > 0


def make_block_mask(shape, rng):
    missing_mask = np.zeros(shape, bool)
    for top, left in rng.integers(np.array(shape) - 16, size=(16, 2)):
        missing_mask[top : top + 16, left : left + 16] = True
    return missing_mask


def fill_sample(truth, missing_mask, **parameters):
    return TensorCSCInpainter(**parameters).fit_transform([mask_missing(truth, missing_mask)])[0]


def fill_biharmonic(truth, missing_mask):
    return inpaint_biharmonic(truth * ~missing_mask[..., None], missing_mask, channel_axis=-1)


def compute_gain(truth, missing_mask):
    return compute_psnr(truth, fill_sample(truth, missing_mask)) - compute_psnr(
        truth, fill_biharmonic(truth, missing_mask)
    )


def compare_on_photos(args, make_mask, mean_target=""):
    rng = np.random.default_rng(1)
    gains = {
        name: compute_gain(image, make_mask(image.shape[:2], rng))
        for name, image in load_photos(args)
    }
    print(" ", ", ".join(f"{name} {value:+.2f}" for name, value in gains.items()))
    report_metric("dB above biharmonic, mean", np.mean(list(gains.values())), mean_target)
    report_metric("held-out photos", np.mean([gains[name] for name in gains if "*" not in name]))
    report_metric("worst photo", min(gains.values()), ">= 0")


def run_half_missing(args):
    compare_on_photos(args, partial(make_random_mask, 0.5), ">= 2.5")
    missing_mask = make_random_mask(0.5, (512, 512), np.random.default_rng(1))
    report_metric("brick", compute_gain(crop_center(data.brick(), 512), missing_mask), ">= 3")


def run_most_missing(args):
    compare_on_photos(args, partial(make_random_mask, 0.8))


def run_overlaid_text(args):
    compare_on_photos(args, make_text_mask)


def run_missing_blocks(args):
    compare_on_photos(args, make_block_mask)


def run_set11(args):
    for fraction, target in [(0.5, ">= 35.8"), (0.8, ">= 30")]:
        rng = np.random.default_rng(1)
        scores = {
            name: compute_psnr(
                image, fill_sample(image, make_random_mask(fraction, image.shape, rng))
            )
            for name, image in load_set11(args)
        }
        report_scores(f"{fraction:.0%} missing: mean dB", scores, target)


def run_sparse_colour(args):
    archive = np.load(args.data / "sparse_colour.npz")
    for name, published in [("airplane", 29.30), ("starfish", 27.43)]:
        truth = archive[name] / 255
        filled = fill_sample(truth, archive[f"{name}_missing"])
        by_channel = np.mean([compute_psnr(truth[..., c], filled[..., c]) for c in range(3)])
        report_metric(f"{name}: dB", compute_psnr(truth, filled), f">= {published}")
        report_metric(f"{name}: dB, mean over channels", by_channel)


def run_holes_in_brick(args):
    truth = crop_center(data.brick(), 512)
    missing_mask = np.zeros((512, 512), bool)
    for corner in product(range(32, 480, 128), repeat=2):
        top, left = corner + np.random.default_rng(corner).integers(48, size=2)
        missing_mask[top : top + 32, left : left + 32] = True
    report_metric(
        "dB inside the holes",
        compute_psnr(truth[missing_mask], fill_sample(truth, missing_mask)[missing_mask]),
        ">= 28",
    )
    report_metric(
        "biharmonic",
        compute_psnr(truth[missing_mask], fill_biharmonic(truth, missing_mask)[missing_mask]),
    )


def run_holes_in_photos(args):
    missing_mask = np.all(np.indices((256, 256)) % 80 >= 56, axis=0)
    scores = {}
    peer_scores = {}
    for name, image in load_kodak(args).items():
        seconds, filled = time_call(fill_sample, image, missing_mask)
        report_metric(f"{name}: seconds", seconds, "<= 3")
        expected = image[missing_mask]
        scores[name] = compute_psnr(expected, filled[missing_mask])
        peer_scores[name] = compute_psnr(
            expected, fill_biharmonic(image, missing_mask)[missing_mask]
        )
    report_scores("dB inside the holes", scores)
    report_scores("biharmonic", peer_scores)


def run_mosaics(args):
    """A border of 8 pixels is left out, as is usual."""
    channels = np.tile([[0, 1], [1, 2]], (128, 128))
    missing_mask = channels[..., None] != np.arange(3)
    interior = np.s_[8:-8, 8:-8]
    color_photos = {name: image for name, image in load_photos(args) if image.shape[-1] == 3}
    for images in load_kodak(args), color_photos:
        scores = {}
        peer_scores = {}
        for name, image in images.items():
            peer_result = demosaicing_CFA_Bayer_Menon2007((image * ~missing_mask).sum(axis=-1))
            scores[name] = compute_psnr(image[interior], fill_sample(image, missing_mask)[interior])
            peer_scores[name] = compute_psnr(image[interior], peer_result[interior])
        report_scores("mean dB", scores)
        report_scores("Menon 2007", peer_scores)


def make_cloud_mask(shape, width, fraction, rng):
    noise = gaussian_filter(rng.normal(size=shape), width, axes=(-2, -1))
    return noise > np.quantile(noise, 1 - fraction)


def run_fields(args):
    """PSNR is over the missing entries. For frames, the peer fills deviations from their mean."""
    archive = np.load(args.data / "images.npz")
    rng = np.random.default_rng(1)
    for name, width, fraction in [("terrain", 8, 0.1), ("sea", 4, 0.5)]:
        field = archive[name].astype(float)
        field = (field - field.min()) / np.ptp(field)
        missing_mask = make_cloud_mask(field.shape, width, fraction, rng)
        if field.ndim == 2:
            peer_result = inpaint_biharmonic(field, missing_mask)
        else:
            mean = np.ma.array(field, mask=missing_mask).mean(axis=0).filled(field.mean())
            peer_result = mean + list(map(inpaint_biharmonic, field - mean, missing_mask))
        filled = fill_sample(field, missing_mask, channel_axis=None)
        for method, result in {"sktcsc": filled, "biharmonic": peer_result}.items():
            score = compute_psnr(field[missing_mask], result[missing_mask])
            report_metric(f"{name}, {method}: dB", score)


def run_video_news(args):
    clip = np.load(args.data / "video_news.npz")["frames"] / 255
    for observed, target in [(0.05, 30.92), (0.1, 35.6), (0.2, 38.61)]:
        missing_mask = make_random_mask(1 - observed, clip.shape, np.random.default_rng(1))
        seconds, filled = time_call(fill_sample, clip, missing_mask)
        score = np.mean(-10 * np.log10(np.mean((clip - filled) ** 2, axis=(1, 2))))
        report_metric(
            f"{observed:.0%} observed, in {seconds:.0f} s: mean dB", score, f">= {target}"
        )


def run_photo_timing(args):
    cv2.setNumThreads(1)
    ccsc = np.load(args.data / "ccsc_inpaint.npz")
    rng = np.random.default_rng(1)
    for name in ("im1", "im3", "im5"):
        image = ccsc[name]
        missing_mask = make_random_mask(0.5, (256, 256), rng)
        observed = (~missing_mask).astype(np.uint8)
        peer_result = np.empty_like(image)
        peer_arguments = (
            image * observed[..., None],
            255 * observed,
            peer_result,
            cv2.xphoto.INPAINT_FSR_FAST,
        )
        peer_seconds, _ = time_call(cv2.xphoto.inpaint, *peer_arguments)
        seconds, filled = time_call(fill_sample, image / 255, missing_mask, repeats=2)
        gain = compute_psnr(image / 255, filled) - compute_psnr(image / 255, peer_result / 255)
        report_metric(
            f"{name}: {seconds:.2f} s, {gain:+.1f} dB; over FSR's time",
            seconds / peer_seconds,
            "<= 0.5",
        )


def run_scratch_timing(args):
    grain = np.random.default_rng(1).normal(0, 2, (1500, 2000, 3))
    truth = (resize(data.coffee(), (1500, 2000), order=3) * 255 + grain).clip(0, 255).round() / 255
    row, column = np.indices(truth.shape[:2])
    curve = abs(row - 300 - 0.45 * column - 40 * np.sin(column / 150)) < 1.7
    for name, missing_mask in {
        "short": curve & (abs(column - 1000) < 200),
        "long": curve & (abs(column - 1000) < 800),
    }.items():
        incomplete = mask_missing(truth, missing_mask)
        peer_seconds, peer_result = time_call(
            inpaint_biharmonic, truth, missing_mask, channel_axis=-1, repeats=2
        )
        seconds, [filled] = time_call(TensorCSCInpainter().fit_transform, [incomplete], repeats=2)
        gain = compute_psnr(truth, filled) - compute_psnr(truth, peer_result)
        title = f"{name}: {seconds:.2f} s, {gain:+.1f} dB; over biharmonic's time"
        report_metric(title, seconds / peer_seconds, "<= 3")


def fill_biharmonic_in_boxes(truth, missing_mask, core=(12, 18, 18), halo=3):
    """3-D biharmonic, whose direct solver cannot take a whole clip, on overlapping boxes."""
    result = np.empty_like(truth)
    for corner in product(*(range(0, size, step) for size, step in zip(missing_mask.shape, core))):
        box = tuple(
            slice(max(0, start - halo), start + step + halo) for start, step in zip(corner, core)
        )
        inner = tuple(
            slice(min(start, halo), min(start, halo) + step) for start, step in zip(corner, core)
        )
        result[box][inner] = fill_biharmonic(truth[box], missing_mask[box].copy())[inner]
    return result


def run_video(args):
    clip = np.load(args.data / "video_basketball.npz")["frames"] / 255
    for fraction in (0.5, 0.8):
        missing_mask = make_random_mask(fraction, clip.shape[:-1], np.random.default_rng(1))
        sktcsc_score = compute_psnr(clip, fill_sample(clip, missing_mask))
        by_frame = compute_psnr(clip, np.array(list(map(fill_biharmonic, clip, missing_mask))))
        volumetric = compute_psnr(clip, fill_biharmonic_in_boxes(clip, missing_mask))
        print(
            f"{fraction:.0%} missing: sktcsc {sktcsc_score:.2f}, "
            f"by frame {by_frame:.2f}, 3-D {volumetric:.2f} dB"
        )
        report_metric(
            "dB above the better biharmonic", sktcsc_score - max(by_frame, volumetric), ">= 1.5"
        )


def run_indian_pines(args):
    cube = np.asarray(load_indian_pines().tensor, np.float32)
    cube /= cube.max()
    missing_mask = make_random_mask(0.8, cube.shape, np.random.default_rng(1))
    sktcsc_score = compute_psnr(cube, fill_sample(cube, missing_mask, channel_axis=-1))
    report_metric("dB, sktcsc", sktcsc_score)
    bands = [
        fill_biharmonic(cube[..., [band]], missing_mask[..., band].copy()) for band in range(200)
    ]
    initial = np.concatenate(bands, axis=-1)  # Also a better start for tensorly than zeros.
    peers = {"biharmonic": initial}
    options = {"mask": (~missing_mask).astype(np.float32), "n_iter_max": 50, "random_state": 0}
    for rank in [(60, 60, 10), (100, 100, 6), (100, 100, 10), (145, 145, 5), (145, 145, 8)]:
        peers[f"Tucker {rank}"] = tucker_to_tensor(tucker(initial, rank, **options))
    for rank in (100, 300):
        peers[f"CP {rank}"] = cp_to_tensor(parafac(initial, rank, init="random", **options))
    scores = {
        name: compute_psnr(cube, np.where(missing_mask, result, cube))
        for name, result in peers.items()
    }
    for name, score in scores.items():
        report_metric(f"dB, {name}", score)
    report_metric("dB above the best peer", sktcsc_score - max(scores.values()), ">= 0")


def fill_with_sporco(truth, missing_mask, alpha, rho, n_iter):
    """The recipe of SPORCO's inpainting example: the PSNR after each 10 iterations."""
    pad = partial(np.pad, pad_width=((7, 7), (7, 7), (0, 0)))
    observed = pad(np.broadcast_to(~missing_mask[..., None], truth.shape)).astype(np.float32)
    incomplete = pad(truth * ~missing_mask[..., None], mode="symmetric").astype(np.float32)
    options = {
        "MaxMainIter": 200,
        "DFidWeight": observed,
        "gEvalY": False,
        "AutoRho": {"Enabled": True},
    }
    seconds, low_pass = time_call(
        lambda: TVL2Denoise(incomplete, 0.05, TVL2Denoise.Options(options), caxis=2).solve()
    )
    atoms = np.moveaxis(convdicts()["RGB:8x8x3x64"], -1, 0)
    scores = []

    def record_score(maps):
        estimate = (low_pass + high_order_convolution(atoms, maps[0]))[7:-7, 7:-7]
        scores.append(compute_psnr(truth, np.where(missing_mask[..., None], estimate, truth)))
        return len(scores) == n_iter // 10

    high_pass = np.where(observed, incomplete - low_pass, np.nan)
    coding_seconds, _ = sporco_peer.run_coder_until(
        record_score, atoms, high_pass[None], alpha, "admm", rho, check_interval=10
    )
    # Charge it only for the iterations that bring it within 0.1 dB of its best.
    n_required = 1 + np.argmax(np.array(scores) > max(scores) - 0.1)
    return max(scores), seconds + coding_seconds * n_required / len(scores)


def run_sporco(args):
    ccsc = np.load(args.data / "ccsc_inpaint.npz")
    rng = np.random.default_rng(1)
    crop = ccsc["im1"][96:160, 96:160] / 255
    evaluate = partial(fill_with_sporco, crop, make_random_mask(0.5, (64, 64), rng), n_iter=100)
    settings = max(
        product([0.005, 0.02], [0.05, 0.15, 0.5, 1.5]), key=lambda pair: evaluate(*pair)[0]
    )
    print(f"SPORCO's alpha and rho: {settings}")
    for name in ("im1", "im3"):
        truth = ccsc[name] / 255
        missing_mask = make_random_mask(0.5, (256, 256), rng)
        score, peer_seconds = fill_with_sporco(truth, missing_mask, *settings, n_iter=120)
        print(f"{name}: SPORCO reaches {score:.2f} dB in {peer_seconds:.1f} s")
        seconds, filled = time_call(fill_sample, truth, missing_mask)
        report_metric("default: dB above it", compute_psnr(truth, filled) - score, ">= 1")
        report_metric("default: times faster", peer_seconds / seconds, ">= 3")
        seconds, filled = time_call(fill_sample, truth, missing_mask, refine=False)
        report_metric("refine=False: dB above it", compute_psnr(truth, filled) - score, ">= 0")
        report_metric("refine=False: times faster", peer_seconds / seconds, ">= 20")


def measure_fill_cost(side):
    truth = crop_center(np.tile(data.astronaut()[:256, 128:384], (4, 4, 1)), side)
    missing_mask = make_random_mask(0.5, (side, side), np.random.default_rng(1))
    return measure_time_and_memory(fill_sample, truth, missing_mask)[:2]


def run_scaling(args):
    costs = {side: call_in_new_process(measure_fill_cost, side) for side in (256, 810)}
    for side, (seconds, megabytes) in costs.items():
        print(f"{side} x {side}: {seconds:.1f} s, {megabytes:.0f} MB")
    report_metric("time for ten times the pixels", costs[810][0] / costs[256][0], "<= 12")


if __name__ == "__main__":
    main(
        run_set11,
        run_half_missing,
        run_most_missing,
        run_overlaid_text,
        run_missing_blocks,
        run_sparse_colour,
        run_holes_in_brick,
        run_holes_in_photos,
        run_mosaics,
        run_fields,
        run_video_news,
        run_video,
        run_indian_pines,
        run_sporco,
        run_photo_timing,
        run_scratch_timing,
        run_scaling,
    )
