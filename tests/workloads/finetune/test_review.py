from segtui.review.index import read_review
from tests.tui.driving import opened


async def test_the_review_tab_shows_the_held_out_images_and_their_objects(finetune):
    state = finetune(val_fraction=0.4, epochs=1)
    worst, other = read_review(state.folder.artifacts).images
    assert len(worst.objects) == 2
    async with opened(state.folder) as user:
        await user.sees("Review")
        await user.press("2")
        await user.sees("Worst first", f"{worst.score:.3f}", f"{other.score:.3f}", "96×96", "missed")
        await user.press("n")
        await user.sees("truth ", "predicted ")
