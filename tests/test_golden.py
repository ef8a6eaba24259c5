"""Our maths against values that were computed outside the project."""

import json

import pytest
import torch
from safetensors.torch import load_file

from recnb.locost.model import LOCOSTForConditionalGeneration
from recnb.rec.config import RecConfig
from recnb.rec.r2ec import recpo
from recnb.text.rouge import rouge


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_recpo_step(shared, reduction):
    golden = json.loads((shared / "golden/recpo-step.json").read_text())
    config, given = RecConfig(preset="paper", token_reduction=reduction, **golden["settings"]), golden["inputs"]
    names = "user_embeddings", "fresh_item_embeddings", "token_logps", "token_logps_when_sampled", "item_table"
    users, items, logps, sampled, table = (
        torch.tensor(given[name], dtype=torch.double, requires_grad=True) for name in names
    )
    targets = torch.tensor(given["target"])
    labels = torch.tensor([given["fresh_item_ids"].index(target) for target in given["target"]])
    seen = zip(*[(user, item) for user, past in enumerate(given["history"]) for item in past], strict=True)

    scores = recpo.mask_seen(recpo.similarity(users, table, config.similarity_temperature).detach(), tuple(seen))
    reward = recpo.rewards(scores, targets, config.reward_ndcg_k, config.reward_softmax_weight)
    advantage = recpo.advantages(reward, "gaussian")
    counts, clipping = torch.tensor(given["token_counts"]), (config.epsilon_low, config.epsilon_high)
    token_term = recpo.token_objective(logps, sampled, counts, advantage, *clipping, reduction)
    among_targets = recpo.similarity(users, items, config.similarity_temperature)
    weights = recpo.item_weights(advantage, config.item_weighting, config.relabel_topk)
    item_term = recpo.item_objective(among_targets, labels, weights)
    loss = recpo.recpo_loss(token_term, item_term, config.token_loss_weight, config.item_loss_weight)
    loss.backward()

    ours = {
        "rank": recpo.target_ranks(scores, targets),
        "reward": reward,
        "advantage_gaussian": advantage,
        "advantage_leave_one_out": recpo.advantages(reward, "leave-one-out"),
        f"loss_{reduction}": loss,
        f"grad_token_logps_{reduction}": logps.grad,
        "grad_user_embeddings": users.grad,
        "grad_fresh_item_embeddings": items.grad,
    }
    for name, value in ours.items():
        torch.testing.assert_close(
            value, torch.tensor(golden["expected"][name], dtype=value.dtype), atol=1e-10, rtol=0, msg=name
        )


def test_locost_checkpoint_of_the_authors(shared):
    folder = shared / "golden/locost-tiny"
    model, report = LOCOSTForConditionalGeneration.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    golden = load_file(folder / "expected.safetensors")
    batch, real = (
        {name: golden[name] for name in ("input_ids", "attention_mask", "labels")},
        golden["attention_mask"].bool(),
    )
    with torch.no_grad():
        in_place = model(**batch)
    output = model(**batch)
    output.loss.backward()

    pairs = [
        (w.grad, golden[f"grad.layer0.kernel.{name}"])
        for name, w in model.encoder.block[0].mixer.kernel.named_parameters()
    ]
    for ours, theirs in pairs:  # these are small, so an absolute tolerance alone would say little
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    for one in (output, in_place):
        pairs += [(one.logits, golden["logits"]), (one.loss, golden["loss"][0])]
        pairs += [(one.encoder_last_hidden_state[real], golden["encoder_last_hidden_state"][real])]
    for ours, theirs in pairs:
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0, check_dtype=False)


def test_rouge(shared):
    def lines(name):
        return (shared / "data" / name).read_text("utf-8").removesuffix("\n").split("\n")

    first = rouge(lines("rouge/prediction.txt")[:1], lines("rouge/target.txt")[:1])
    assert [first[name] for name in ("rouge1", "rouge2", "rougeL")] == pytest.approx(
        [0.51163, 0.39024, 0.51163], abs=1e-5
    )
    large = lines("rouge/prediction_large.txt"), lines("rouge/target_large.txt")
    assert [rouge(*large, stem=stem)["rouge1"] for stem in (False, True)] == pytest.approx([0.38553, 0.40512], abs=1e-5)
    qmsum = rouge(
        *([line.replace(" . ", " .\n") for line in lines(f"qmsum/{name}.txt")] for name in ("preds", "refs")), stem=True
    )
    assert [qmsum[name] for name in ("rouge1", "rouge2", "rougeLsum")] == pytest.approx(
        [0.3609, 0.1137, 0.3128], abs=1e-4
    )
