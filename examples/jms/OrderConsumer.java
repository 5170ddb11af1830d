import java.time.Instant;
import java.util.Enumeration;
import java.util.HashMap;
import java.util.Map;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

/**
 * A JMS consumer that hands its failures to Redriver.
 *
 * <p>Usage: OrderConsumer BROKER_URL SOURCE_QUEUE RETRY_QUEUE [IDLE_MILLISECONDS], with the login in
 * MQ_USERNAME and MQ_PASSWORD. With an idle time, it ends once the queue has been empty for that long.
 * If MQ_RECEIPTS_QUEUE names a queue on the same broker, it reports each message's progress there.
 */
public final class OrderConsumer {
    private static final String INTERFACE = "orders";
    private static final int MAX_ERROR_CHARACTERS = 1024;
    private static final int MAX_RETRY_COUNT = 999_999_999;

    /** Redriver parks failures of this name at once, because trying again cannot help. */
    static final class MappingError extends Exception {
        MappingError(String problem) {
            super(problem);
        }
    }

    public static void main(String[] arguments) throws JMSException {
        long idleMilliseconds = arguments.length > 3 ? Long.parseLong(arguments[3]) : 0;
        Connection connection = connect(new ActiveMQConnectionFactory(arguments[0]));
        try (Receipts receipts = new Receipts(arguments[0], System.getenv("MQ_RECEIPTS_QUEUE"))) {
            Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
            MessageConsumer orders = session.createConsumer(session.createQueue(arguments[1]));
            MessageProducer retries = session.createProducer(session.createQueue(arguments[2]));
            connection.start();
            for (Message message; (message = orders.receive(idleMilliseconds)) != null; ) {
                // Read first: forwarding gives the message a new JMSMessageID.
                String id = receipts.idOf(message);
                String stamp = message.getStringProperty("RedriverStamp");
                receipts.report(id, "delivered", stamp);
                String outcome = "processed";
                try {
                    handle(message);
                } catch (Exception failure) {
                    forward(message, id, failure, retries);
                    outcome = "failed";
                }
                // One commit covers the receive and the forward, so the message is always on one queue.
                session.commit();
                receipts.report(id, outcome, stamp);
            }
        } finally {
            connection.close();
        }
    }

    private static Connection connect(ActiveMQConnectionFactory factory) throws JMSException {
        return factory.createConnection(System.getenv("MQ_USERNAME"), System.getenv("MQ_PASSWORD"));
    }

    /** Your work goes here. It may run again for the same message, so make it idempotent. */
    private static void handle(Message message) throws Exception {
        if (!(message instanceof TextMessage order) || order.getText() == null) {
            throw new MappingError("an order must be text");
        }
        if (order.getText().contains("out of stock")) {
            throw new IllegalStateException("the warehouse cannot fill this order yet");
        }
        System.out.println("processed " + order.getJMSCorrelationID());
    }

    /** Sends the very message that was received, so that its body, headers and RedriverStamp all stay. */
    private static void forward(Message message, String id, Exception failure, MessageProducer retries)
            throws JMSException {
        Map<String, Object> properties = new HashMap<>();
        for (Enumeration<?> names = message.getPropertyNames(); names.hasMoreElements(); ) {
            String name = (String) names.nextElement();
            properties.put(name, message.getObjectProperty(name));
        }
        if (id != null) {
            properties.putIfAbsent("RedriverId", id);
        }
        properties.put("ErrorType", failure.getClass().getSimpleName());
        properties.put("RetryCount", earlierFailures(properties.get("RetryCount")) + 1);
        properties.put("ErrorMessage", errorText(failure));

        // A received message's properties are read-only until they are cleared.
        message.clearProperties();
        for (Map.Entry<String, Object> property : properties.entrySet()) {
            message.setObjectProperty(property.getKey(), property.getValue());
        }
        // No time to live: a failure must not expire while it waits for Redriver.
        retries.send(message, message.getJMSDeliveryMode(), message.getJMSPriority(), 0);
    }

    private static int earlierFailures(Object retryCount) {
        String digits = String.valueOf(retryCount);
        return digits.matches("[0-9]{1,9}") ? Math.min(Integer.parseInt(digits), MAX_RETRY_COUNT - 1) : 0;
    }

    private static String errorText(Exception failure) {
        String text = failure.getMessage() == null ? failure.toString() : failure.getMessage();
        return text.substring(0, Math.min(text.length(), MAX_ERROR_CHARACTERS));
    }

    /** Has a connection of its own, so that a full or forbidden receipts queue cannot stop the orders. */
    static final class Receipts implements AutoCloseable {
        private static final int MAX_FIELD_CHARACTERS = 256;
        private static final int SEND_TIMEOUT_MILLISECONDS = 1000;
        private static final int PAUSE_SECONDS = 30;

        private final ActiveMQConnectionFactory factory;
        private final String queue;
        private Connection connection;
        private Session session;
        private MessageProducer producer;
        private Instant pausedUntil = Instant.MIN;

        /** With no queue, it reports nothing. */
        Receipts(String brokerUrl, String queue) {
            this.factory = new ActiveMQConnectionFactory(brokerUrl);
            this.factory.setSendTimeout(SEND_TIMEOUT_MILLISECONDS);
            this.queue = queue;
        }

        /** The id that the message is reported by, or null if nothing is reported. */
        String idOf(Message message) throws JMSException {
            if (queue == null) {
                return null;
            }
            String id = message.getStringProperty("RedriverId");
            return fits(id) ? id : message.getJMSMessageID();
        }

        void report(String id, String stage, String stamp) {
            if (id == null) {
                return;
            }
            if (Instant.now().isBefore(pausedUntil)) {
                System.err.println("lost a " + stage + " receipt: the queue failed a moment ago");
                return;
            }
            String receipt = "{\"v\": 1" + field("interface", INTERFACE) + field("id", id)
                    + field("stage", stage) + field("at", Instant.now().toString())
                    + (fits(stamp) ? field("stamp", stamp) : "") + "}";
            try {
                if (connection == null) {
                    connection = connect(factory);
                    session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
                    producer = session.createProducer(session.createQueue(queue));
                }
                producer.send(session.createTextMessage(receipt));
            } catch (JMSException fault) {
                System.err.println("lost a " + stage + " receipt: " + fault.getMessage());
                // Waiting out the timeout for every receipt would slow the orders to a crawl.
                pausedUntil = Instant.now().plusSeconds(PAUSE_SECONDS);
                close();
            }
        }

        @Override
        public void close() {
            try {
                if (connection != null) {
                    connection.close();
                }
            } catch (JMSException fault) {
                System.err.println("cannot close the receipts connection: " + fault.getMessage());
            }
            connection = null;
        }

        private static boolean fits(String value) {
            return value != null && !value.isEmpty() && value.length() <= MAX_FIELD_CHARACTERS;
        }

        private static String field(String name, String value) {
            StringBuilder json = new StringBuilder(", \"" + name + "\": \"");
            for (char each : value.toCharArray()) {
                boolean plain = each >= ' ' && each <= '~' && each != '"' && each != '\\';
                json.append(plain ? String.valueOf(each) : String.format("\\u%04x", (int) each));
            }
            return json.append('"').toString();
        }
    }
}
