"""The parts of reinforcement learning that both backends share: curricula, groups and rewards."""
