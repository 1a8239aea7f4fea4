-- Every thread that began in a conversation, also those that `/new` has left behind.
CREATE TABLE conversation_threads (thread_id TEXT PRIMARY KEY, conversation TEXT NOT NULL);
CREATE INDEX conversation_threads_of_conversation ON conversation_threads (conversation);
