import torch
from tiny_encoders import assert_close

from capmake.features.pooling import pool_grid, pool_regions


def test_coarser_grid_has_cells_of_equal_area():
    maps = torch.rand(2, 5, 7, 9, generator=torch.Generator().manual_seed(0))
    upsampled = maps.mean(0).repeat_interleave(4, 1).repeat_interleave(4, 2)
    assert_close(pool_grid(maps, 4), torch.nn.functional.avg_pool2d(upsampled, (7, 9)).flatten(1).T)
    assert_close(pool_grid(maps, 4).mean(0), maps.mean((0, 2, 3)))


def test_region_equals_mean_inside_its_box():
    maps = torch.rand(1, 3, 4, 8, generator=torch.Generator().manual_seed(0))
    actual = pool_regions(maps, torch.tensor([[0, 0, 1, 1], [0.25, 0.5, 0.5, 0.75]]))
    assert_close(actual, torch.stack([maps[0].mean((1, 2)), maps[0, :, 2:3, 2:4].mean((1, 2))]))
