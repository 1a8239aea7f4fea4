-- Up to when each channel has been heard. Nothing written before `first_at` is ever answered.
CREATE TABLE listening (
    channel TEXT PRIMARY KEY,
    first_at {real} NOT NULL,
    heard_until {real} NOT NULL
);

-- When the first handled message was sent. What was written before it was not for the bot.
ALTER TABLE conversations ADD COLUMN followed_from {real};
UPDATE conversations SET followed_from = 0 WHERE last_message IS NOT NULL;
