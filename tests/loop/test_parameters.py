"""The recipe that a compiled pipeline hands to its pods."""

import pytest

from sparring import InputError, load_recipe
from sparring.common.version import release
from sparring.loop import parameters


@pytest.mark.parametrize("other", ["0.1.0", "99.0.0"])
def test_an_image_of_another_version_is_refused_by_name(other):
    packed = parameters.pack(recipe := load_recipe("go-small"))
    assert parameters.unpack(packed, recipe.seed, "") == recipe
    with pytest.raises(InputError, match=f"Sparring {other}, but its image has {release()}"):
        parameters.unpack(packed.replace(release(), other, 1), recipe.seed, "")
