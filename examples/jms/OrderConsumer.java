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
 */
public final class OrderConsumer {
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
        Connection connection = new ActiveMQConnectionFactory(arguments[0])
                .createConnection(System.getenv("MQ_USERNAME"), System.getenv("MQ_PASSWORD"));
        try {
            Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
            MessageConsumer orders = session.createConsumer(session.createQueue(arguments[1]));
            MessageProducer retries = session.createProducer(session.createQueue(arguments[2]));
            connection.start();
            for (Message message; (message = orders.receive(idleMilliseconds)) != null; ) {
                try {
                    handle(message);
                } catch (Exception failure) {
                    forward(message, failure, retries);
                }
                // One commit covers the receive and the forward, so the message is always on one queue.
                session.commit();
            }
        } finally {
            connection.close();
        }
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
    private static void forward(Message message, Exception failure, MessageProducer retries)
            throws JMSException {
        Map<String, Object> properties = new HashMap<>();
        for (Enumeration<?> names = message.getPropertyNames(); names.hasMoreElements(); ) {
            String name = (String) names.nextElement();
            properties.put(name, message.getObjectProperty(name));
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
}
