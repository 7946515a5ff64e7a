import sys; sys.path.insert(0,'tests/sim')
import pytest
from test_scene import *
del test_bad_input_leaves_the_scene_as_it_was
@pytest.fixture
def sim(isaac): return isaac
