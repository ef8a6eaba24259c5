# Does the reasoning earn its cost? Four ways to go on from one first stage, on the same examples.
first-stage: {max_steps: 0}
no-reasoning: {init_from: "@first-stage", contrastive_steps: 0, max_new_tokens: 0}
no-token-loss: {init_from: "@first-stage", contrastive_steps: 0, token_loss_weight: 0, kl_weight: 0, item_weighting: uniform}
token-sum: {init_from: "@first-stage", contrastive_steps: 0, token_reduction: sum}
token-mean: {init_from: "@first-stage", contrastive_steps: 0, token_reduction: mean}
