-- The timelines of a file in editors and players, for the EDL and WebVTT exports.

-- The rate at which `timecode` counts, as a fraction. NULL means `frame_rate`.
ALTER TABLE sources ADD COLUMN timecode_rate TEXT;
-- The time of the first frame in a player. It is positive if the audio starts earlier.
ALTER TABLE sources ADD COLUMN start_offset_s REAL;
