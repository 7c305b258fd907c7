"""The collector of the GA3C paper (Babaeizadeh et al., 2017).

    agents ──> prediction queue ──> predictors ──> actions, back to the agents
                                     │      ↑ weights
                          training queue ──> trainer

Agents write each step into a buffer in shared memory, and predictors copy it to the rollout storage
on the device. The queues carry only indices. Agent processes import this package without torch.
"""
