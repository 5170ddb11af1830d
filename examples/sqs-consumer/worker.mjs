// sqs-consumer, with no Redriver code. The queue's redrive policy moves a failed message. Run: node worker.mjs
import { Consumer } from "sqs-consumer";

const consumer = Consumer.create({
  queueUrl: process.env.QUEUE_URL,
  async handleMessage(message) {
    const reply = await fetch(process.env.PAYMENTS_URL, { method: "POST", body: message.Body });
    // A message that is returned is deleted, so a failure must be thrown.
    if (!reply.ok) throw new Error(`the payment service answered ${reply.status}`);
    return message;
  },
});

consumer.on("error", (error) => console.error(error));
consumer.on("processing_error", (error) => console.error(error.message));
consumer.start();
