import numpy as np
import pytest
import trimesh

from resect.io.meshes import MESH_SUFFIXES, mesh_files, write_mesh

VERTICES = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0.5), (0, 1, 0)]) + np.array([500_000.123, 4_000_000.456, 80])
TRIANGLES = np.array([(0, 1, 2), (0, 2, 3)])
COLORS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)], np.uint8)


def loaded(path):
    return trimesh.load_mesh(path, process=False)


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
def test_another_reader_finds_map_coordinates_and_the_texture(suffix, tmp_path):
    path, texture = tmp_path / f"my mesh{suffix}", COLORS.reshape(2, 2, 3).repeat(32, axis=0).repeat(32, axis=1)
    uv = np.array([(0.25, 0.25), (0.75, 0.25), (0.25, 0.75), (0.75, 0.75)])
    write_mesh(VERTICES, TRIANGLES, path, texture=texture, uv=uv)
    mesh = loaded(path)
    colors = mesh.visual.vertex_colors if suffix == ".ply" else mesh.visual.to_color().vertex_colors
    assert np.abs(mesh.vertices - VERTICES).max() < 1e-3 and np.array_equal(mesh.faces, TRIANGLES)
    assert np.allclose(colors[:, :3].astype(int), COLORS, atol=4) and set(tmp_path.iterdir()) == set(mesh_files(path))


def test_gltf_stands_a_terrain_upright(tmp_path):
    write_mesh(VERTICES, TRIANGLES, tmp_path / "a.glb", colors=COLORS, z_up=True)
    assert np.abs(loaded(tmp_path / "a.glb").vertices - VERTICES[:, [0, 2, 1]] * (1, 1, -1)).max() < 1e-3
