"""The pytest plugin. pytest loads `entry`, which loads the rest once a test is marked."""
